# Writes PAGE from its template, with @HELP@ standing for the output of PROGRAM --help.
execute_process(COMMAND ${PROGRAM} --help OUTPUT_VARIABLE HELP OUTPUT_STRIP_TRAILING_WHITESPACE
                COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "\\" "\\e" HELP "${HELP}")
string(REPLACE "-" "\\-" HELP "${HELP}")
string(REPLACE "'" "\\(aq" HELP "${HELP}")
string(REPLACE "\n." "\n\\&." HELP "${HELP}")
configure_file(${CMAKE_CURRENT_LIST_DIR}/${PAGE}.in ${PAGE} @ONLY)
file(TOUCH ${PAGE})
