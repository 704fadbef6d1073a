# Puts a call to the simulator's checks in front of each memory access in LLVM assembly, except those to a
# function's own variables. The sanitizers cannot do this: they drop the alignment of a struct's copy.

function bytes_of(type,    count) {
    count = 1
    if (type ~ /^</) {
        count = substr(type, 2) + 0
        sub(/^<[0-9]+ x /, "", type)
    }
    if (type ~ /^i[0-9]/)
        return count * int((substr(type, 2) + 7) / 8)
    return count * (type ~ /^(half|bfloat)/ ? 2 : type ~ /^float/ ? 4 : 8)
}

function alignment_in(text) {
    return match(text, /align [0-9]+/) ? substr(text, RSTART + 6, RLENGTH - 6) : 1
}

function pointer_in(text) {
    return match(text, /ptr [^%@,]*%[-A-Za-z0-9_.]+/) ? substr(text, RSTART, RLENGTH) : ""
}

function check(access, operand, size, alignment,    line) {
    sub(/^[^%]*/, "", operand)
    if (operand == "" || operand in variables)
        return
    line = match($0, /, !dbg ![0-9]+/) ? substr($0, RSTART, RLENGTH) : ""
    printf "  call void @simulator_check_%s(ptr %s, i64 %s, i64 %s)%s\n", access, operand, size, alignment, line
}

/^define / { split("", variables) }

$3 == "alloca" { variables[$1] }

$3 == "getelementptr" && match($0, /, ptr %[-A-Za-z0-9_.]+/) && substr($0, RSTART + 6, RLENGTH - 6) in variables {
    variables[$1]
}

($3 == "load" || $1 == "store") && match($0, /, ptr %[^,]*, align [0-9]+/) {
    address = substr($0, RSTART, RLENGTH)
    type = $0
    sub(/^ *(%[^ ]* = load|store) (atomic )?(volatile )?/, "", type)
    check($1 == "store" ? "write" : "read", pointer_in(address), bytes_of(type), alignment_in(address))
}

$3 == "atomicrmw" || $3 == "cmpxchg" { check("write", pointer_in($0), alignment_in($0), alignment_in($0)) }

/call void @llvm\.mem(cpy|move|set)\./ {
    size = match($0, /, i64 [^,]*, i1 /) ? substr($0, RSTART + 6, RLENGTH - 11) : 0
    sub(/^.* /, "", size)
    split(substr($0, index($0, "(") + 1), arguments, ", ")
    if ($0 !~ /@llvm\.memset/)
        check("read", pointer_in(arguments[2]), size, alignment_in(arguments[2]))
    check("write", pointer_in(arguments[1]), size, alignment_in(arguments[1]))
}

{ print }

END {
    print "declare void @simulator_check_read(ptr, i64, i64)"
    print "declare void @simulator_check_write(ptr, i64, i64)"
}
