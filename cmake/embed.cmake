# Writes FILES into the C file OUTPUT, as the table that kernels/embedded.h declares.

set(table "")
set(hashes "")
foreach(file ${FILES})
  file(RELATIVE_PATH name ${ROOT} ${file})
  file(READ ${file} text)
  string(SHA256 hash "${text}")
  string(APPEND hashes ${hash})
  string(REPLACE "\\" "\\\\" text "${text}")
  string(REPLACE "\"" "\\\"" text "${text}")
  string(REPLACE "?" "\\?" text "${text}")
  string(REPLACE "\n" "\\n\"\n\"" text "${text}")
  string(APPEND table "{\"${name}\",\n\"${text}\"},\n")
endforeach()
string(SHA256 version "${hashes}")
string(SUBSTRING ${version} 0 16 version)

file(WRITE ${OUTPUT} "#include \"kernels/embedded.h\"\n"
     "const uint64_t embedded_version = 0x${version}u;\n"
     "const embedded_file_t embedded_files[] = {\n${table}{0, 0}};\n")
