#include "tools/ckd-compile/report.h"

#include <ctype.h>
#include <elf.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "protocol/json.h"

/* What a compiled kernel takes of a processor. AMD's code object says, and NVIDIA's assembler log. */
typedef struct {
    int registers;        /* for each thread; on AMD, vector and accumulation registers together */
    int scalar_registers; /* AMD only */
    int spilled;          /* registers that went to memory */
    int scratch_bytes;    /* private memory for each thread: spills, and arrays with run-time indices */
} resources_t;

enum { NT_AMDGPU_METADATA = 32 };

static bool copy_from(const code_t *code, uint64_t offset, void *to, size_t size) {
    if (offset > code->size || size > code->size - offset)
        return false;
    memcpy(to, (const char *)code->bytes + offset, size);
    return true;
}

/* The offset of the note's text, which is MessagePack, or 0. */
static size_t find_metadata(const code_t *code) {
    Elf64_Ehdr file;
    if (!copy_from(code, 0, &file, sizeof file) || memcmp(file.e_ident, ELFMAG, SELFMAG) != 0)
        return 0;
    Elf64_Phdr segment;
    for (size_t i = 0;
         i < file.e_phnum && copy_from(code, file.e_phoff + i * sizeof segment, &segment, sizeof segment);
         i++) {
        Elf64_Nhdr note;
        size_t at = segment.p_offset, end = segment.p_type == PT_NOTE ? at + segment.p_filesz : 0;
        for (; at < end && copy_from(code, at, &note, sizeof note);
             at += (size_t)round_up(note.n_descsz, 4)) {
            at += sizeof note + (size_t)round_up(note.n_namesz, 4);
            if (note.n_type == NT_AMDGPU_METADATA)
                return at;
        }
    }
    return 0;
}

static bool read_metadata(const code_t *code, const char *entry, resources_t *resources) {
    size_t offset = find_metadata(code);
    json_auto_t *metadata =
        offset ? msgpack_json((const char *)code->bytes + offset, code->size - offset) : NULL;
    const json_t *kernels = json_object_get(metadata, "amdhsa.kernels");
    for (size_t i = 0; i < json_array_size(kernels); i++) {
        const json_t *kernel = json_array_get(kernels, i);
        *resources = (resources_t){(int)member_number(kernel, ".vgpr_count"),
                                   (int)member_number(kernel, ".sgpr_count"),
                                   (int)member_number(kernel, ".vgpr_spill_count"),
                                   (int)member_number(kernel, ".private_segment_fixed_size")};
        if (strcmp(member_text(kernel, ".name"), entry) == 0)
            return true;
    }
    return false;
}

static int number_before(const char *text, const char *words) {
    const char *start = strstr(text, words);
    while (start && start > text && isdigit((unsigned char)start[-1]))
        start--;
    return start ? (int)strtol(start, NULL, 10) : 0;
}

static bool read_log(const code_t *code, const char *entry, resources_t *resources) {
    char heading[160];
    snprintf(heading, sizeof heading, "Function properties for %s\n", entry);
    const char *part = strstr(code->log, heading);
    if (part)
        *resources = (resources_t){.registers = number_before(part, " registers"),
                                   .spilled = number_before(part, " bytes spill stores") / 4,
                                   .scratch_bytes = number_before(part, " bytes stack frame")};
    return part != NULL;
}

void report_heading(const reporter_t *reporter, const planned_t *planned) {
    if (!reporter->json)
        printf("%s: %s\n  %-44s %-18s %9s %7s %7s %7s %7s %7s %7s\n", planned->target.arch, planned->problem,
               "instance", "kernel", "registers", "scalar", "spilled", "scratch", "shared", "threads",
               "blocks");
}

static bool dump_file(const char *stem, const char *extension, const void *bytes, size_t size,
                      failure_t *failure) {
    char path[PATH_MAX + 16];
    snprintf(path, sizeof path, "%s.%s", stem, extension);
    return file_write(path, bytes, size) ||
           FAIL(failure, STATUS_SYSTEM, "cannot write %s: %s", path, strerror(errno));
}

/* Writes what there is even of a kernel that failed, so that it can be compiled by hand. */
static bool dump(const reporter_t *reporter, const planned_t *planned, const launch_t *launch,
                 const char *stem, const code_t *code, failure_t *failure) {
    bool nvidia = planned->target.vendor == VENDOR_NVIDIA;
    char *source = launch_source(launch);
    bool written =
        dump_file(stem, "hip", source, strlen(source), failure) &&
        (!code->log || !*code->log || dump_file(stem, "log", code->log, strlen(code->log), failure)) &&
        (!code->bytes || dump_file(stem, nvidia ? "cubin" : "co", code->bytes, code->size, failure));
    free(source);
    if (!written || !code->bytes || !reporter->listing)
        return written;
    code_t listing;
    written = compiler_listing(reporter->compiler, &planned->target, launch, &listing, failure) &&
              dump_file(stem, nvidia ? "ptx" : "s", listing.bytes, listing.size, failure);
    code_free(&listing);
    return written;
}

/* `used` is NULL if the kernel failed, and in a dry run, where `error` is too. */
static void print_object(const planned_t *planned, const launch_t *launch, const resources_t *used,
                         bool cached, const char *stem, const char *error) {
    json_t *row =
        json_pack("{ss ss ss ss so* si si sI}", "target", planned->target.arch, "problem", planned->problem,
                  "instance", planned->instance.name, "kernel", launch->entry, "files",
                  text_json(*stem ? stem : NULL), "shared_bytes", (int)launch->shared_bytes, "threads",
                  (int)launch->threads, "blocks", (long long)launch_blocks(launch));
    if (used)
        json_object_update_new(row,
                               json_pack("{si si si si sb}", "registers", used->registers, "scalar_registers",
                                         used->scalar_registers, "spilled", used->spilled, "scratch_bytes",
                                         used->scratch_bytes, "cached", cached));
    else if (error)
        json_object_set_new(row, "error", text_json(error));
    print_json(row);
}

static void print_row(const planned_t *planned, const launch_t *launch, const resources_t *used,
                      const char *otherwise) {
    printf("  %-44s %-18s ", planned->instance.name, launch->entry);
    if (used)
        printf("%9d %7d %7d %7d", used->registers, used->scalar_registers, used->spilled,
               used->scratch_bytes);
    else
        printf("%-33s", otherwise);
    printf(" %7u %7u %7lld\n", launch->shared_bytes, launch->threads, (long long)launch_blocks(launch));
}

static bool has_remarks(const char *log) {
    return log && (strcasestr(log, "warning") || strcasestr(log, "error") || strstr(log, "Performance Loss"));
}

static void report_kernel(reporter_t *reporter, const planned_t *planned, int index) {
    const launch_t *launch = planned->recipe.launches[index];
    code_t code;
    failure_t failure;
    resources_t used;
    bool done =
        compiler_get(reporter->compiler, &planned->target, launch, &code, &failure) &&
        ((planned->target.vendor == VENDOR_NVIDIA ? read_log : read_metadata)(&code, launch->entry, &used) ||
         FAIL(&failure, STATUS_COMPILER, "the compiler's output does not describe %s", launch->entry));
    char stem[PATH_MAX] = "";
    if (reporter->dump) {
        snprintf(stem, sizeof stem, "%s/%d-%s-%s-%d", reporter->dump, planned->problem_number,
                 planned->target.arch, planned->instance.name, index + 1);
        done = dump(reporter, planned, launch, stem, &code, done ? &failure : NULL) && done;
    }
    if (reporter->json)
        print_object(planned, launch, done ? &used : NULL, code.cached, stem, failure.message);
    else
        print_row(planned, launch, done ? &used : NULL, "failed");
    fflush(stdout);
    /* One mistake in a source fails all of its instances alike, so only the first failure shows its log. */
    if (has_remarks(code.log) && (done || !reporter->has_failed))
        fputs(code.log, stderr);
    reporter->has_failed |= !done;
    if (!done)
        fprintf(stderr, "ckd-compile: %s: %s\n", planned->instance.name, failure.message);
    code_free(&code);
}

void report_instance(reporter_t *reporter, const planned_t *planned) {
    for (int i = 0; i < planned->recipe.launch_count; i++) {
        const launch_t *launch = planned->recipe.launches[i];
        if (launch->kind != LAUNCH_KERNEL)
            continue;
        if (!reporter->dry_run)
            report_kernel(reporter, planned, i);
        else if (reporter->json)
            print_object(planned, launch, NULL, false, "", NULL);
        else
            print_row(planned, launch, NULL, "");
    }
}
