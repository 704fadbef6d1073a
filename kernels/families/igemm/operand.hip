// An operand's way from global memory, through a tile in shared memory, into fragments.
#include "kernels/arch/matrix.hip"
#include "kernels/arch/memory.hip"
#include "kernels/families/igemm/terms.hip"

// Turns rows of channels, one for each of 2 or 4 depths, into words that each hold those depths of a channel.
CKD_DEVICE void interleave_words(u32_t (&words)[2]) {
    const u32_t first = pick_bytes<0x5410>(words[0], words[1]);
    words[1] = pick_bytes<0x7632>(words[0], words[1]);
    words[0] = first;
}

CKD_DEVICE void interleave_words(u32_t (&words)[4]) {
    u32_t low[2] = {pick_bytes<0x5140>(words[0], words[1]), pick_bytes<0x5140>(words[2], words[3])};
    u32_t high[2] = {pick_bytes<0x7362>(words[0], words[1]), pick_bytes<0x7362>(words[2], words[3])};
    interleave_words(low);
    interleave_words(high);
    words[0] = low[0], words[1] = low[1], words[2] = high[0], words[3] = high[1];
}

// T is the type in global memory, and Stored the one that is multiplied. A load moves Width channels, which
// lie along the depth, or along the lines if Transposed.
template <typename T, typename Stored, typename Fragment, int Lines, int Width, space_t LineSpace,
          bool Transposed, bool Gathered>
struct operand_t {
    static constexpr int size = sizeof(Stored), tile_bytes = Lines * tile_depth * size;

    // With no instruction to transpose it, a tile is made of words that each hold consecutive depths of one
    // line. A thread loads those depths, and interleaves them in its registers.
    static constexpr bool interleaved = Transposed && !Fragment::transposes_in_hardware;
    static constexpr int interleave = interleaved ? 4 / size : 1;
    static constexpr bool in_background =
        copies_in_background<Width * size> && same_type<T, Stored> && interleave == 1;
    // For gfx950's transposing read, a tile is made of panels: [panel][depth][line].
    static constexpr bool in_panels = CKD_AMD && Transposed && !interleaved;
    static constexpr int panel_lines = smaller(Lines & -Lines, 64), panel_row_bytes = panel_lines * size;

    // On AMD, vector arithmetic takes time from the matrix instructions. Where a step moves all threads
    // alike, the scalar unit moves the buffer instead; and pixels, which it does not, are counted on.
    static constexpr bool moves_buffer =
        buffer_t<offset_t>::checks_bounds &&
        (spatial_rank == 0 || (!Gathered && (flat_depth || step_in_one_tap)));
    static constexpr bool counts_pixels = CKD_AMD && is_backward_weight && spatial_rank > 0 &&
                                          (Gathered || !flat_depth) && !wide_indices;

    // Threads form a grid whose rows run along the channels. An index along the depth is taken apart anew
    // at each step, so the grid gives a thread as few of those as coalescing allows.
    static constexpr int line_count = Transposed ? Lines / Width : Lines;
    static constexpr int depth_count = tile_depth / (Transposed ? interleave : Width);
    static constexpr int wanted_along = !Transposed ? depth_count : Width * size >= 8 ? 8 : 16;
    static constexpr int most_along = in_panels    ? panel_lines / Width
                                      : Transposed ? line_count & -line_count
                                                   : threads;
    static constexpr int along =
        smaller(larger(wanted_along, Transposed ? threads / depth_count : 1), most_along);
    static constexpr int line_threads = Transposed ? along : threads / along;
    static constexpr int depth_threads = threads / line_threads;
    static constexpr int line_repeats = (line_count + line_threads - 1) / line_threads;
    static constexpr int depth_repeats = (depth_count + depth_threads - 1) / depth_threads;
    static constexpr int repeats = depth_repeats * line_repeats;

    using vector_t = pack_t<T, Width>;
    using bits_t = bits_of_t<sizeof(vector_t)>;

    buffer_t<offset_t> buffer;
    term_t lines[line_repeats];
    u32_t places[depth_repeats][line_repeats]; // in the tile
    bits_t fetched[depth_repeats][interleave][line_repeats];
    int first_thread = loads_directly ? wave_id() * wave_size : 0; // of the wave
    odometer_t<Gathered> odometer;
    term_t pixels[depth_repeats][interleave]; // of the next step to be fetched

    // A direct load puts the lanes' pieces side by side, so it is the choice of piece that is swizzled.
    static CKD_DEVICE u32_t place_in_row() {
        const u32_t thread = thread_id();
        if constexpr (!loads_directly)
            return thread % along;
        else if constexpr (in_panels)
            return byte_of(thread % along * Width, thread / along) / 16 % along;
        else
            return byte_of(thread / along, thread % along * Width) / 16 % along;
    }

    static CKD_DEVICE int line_at(int repeat) {
        const u32_t thread = thread_id();
        return Transposed ? (place_in_row() + repeat * along) * Width
                          : thread / along + repeat * line_threads;
    }

    static CKD_DEVICE int depth_at(int repeat) {
        const u32_t thread = thread_id();
        return Transposed ? (thread / along + repeat * depth_threads) * interleave
                          : (place_in_row() + repeat * along) * Width;
    }

    // A small tile leaves some threads nothing to load.
    static CKD_DEVICE bool in_tile(int line, int depth) {
        return (line_count % line_threads == 0 || line < Lines) &&
               (depth_count % depth_threads == 0 || depth < tile_depth);
    }

    static CKD_DEVICE u32_t byte_of(u32_t line, u32_t depth) {
        if constexpr (!Transposed) {
            return swizzled<tile_depth * size>(line, depth * size);
        } else if constexpr (in_panels) {
            // Half a wave reads 32 bytes from each of the depths 0 to 3 and 8 to 11, and there are 64 banks.
            const u32_t slot = (depth / 8 % 2 | (depth & 2)) % (panel_row_bytes / 32);
            return (line / panel_lines * tile_depth + depth) * panel_row_bytes +
                   (line % panel_lines * size ^ slot * 32);
        } else if constexpr (!interleaved) {
            return swizzled<Lines * size>(depth, line * size);
        } else {
            // The first term spreads a fragment's reads over the banks, and the second a vector's writes.
            const u32_t row = depth / interleave;
            const u32_t pieces = (CKD_NVIDIA ? row % 4 * 2 : row & 4) ^ line / 32 % interleave;
            return row * Lines * 4 + (line * 4 ^ pieces % (Lines % 32 == 0 ? 8 : 4) * 16);
        }
    }

    // Swizzles repeat every eight rows of the tile, so most places are a constant away from another.
    CKD_DEVICE void find_places() {
        constexpr int rows = threads / along, period = rows >= 8 ? 1 : 8 / rows;
        constexpr int period_bytes = period * rows * (Transposed ? Lines * interleave : tile_depth) * size;
        CKD_UNROLL
        for (int d = 0; d < depth_repeats; d++) {
            CKD_UNROLL
            for (int i = 0; i < line_repeats; i++) {
                if (!in_panels && (Transposed ? d : i) >= period) {
                    places[d][i] =
                        places[Transposed ? d - period : d][Transposed ? i : i - period] + period_bytes;
                } else {
                    places[d][i] = byte_of(line_at(i), depth_at(d));
                    keep_in_register(places[d][i]);
                }
            }
        }
    }

    // Lines past the end repeat the last, which saves a test at every load. Their results are not stored.
    CKD_DEVICE operand_t(const igemm_params_t &params, const igemm_operand_t &operand, const work_t &work,
                         index_t first_line, index_t all_lines)
        : buffer{operand.data, (offset_t)operand.size} {
        const offset_t start =
            work.group * (offset_t)operand.group_stride + (Gathered ? 0 : work.filter_offset);
        CKD_UNROLL
        for (int i = 0; i < line_repeats; i++) {
            const index_t line =
                smaller<index_t>(first_line + line_at(i), all_lines - (Transposed ? Width : 1));
            lines[i] = term_of<LineSpace, Gathered>(params, work, operand.line_strides, line);
            lines[i].offset += start;
            keep_in_register(lines[i].offset);
            CKD_UNROLL
            for (int axis = first_axis; axis < 3 && Gathered; axis++)
                keep_in_register(lines[i].coordinates[axis]);
        }
        find_places();
        if constexpr (counts_pixels) {
            odometer.set(params, work, operand.depth_strides);
            CKD_UNROLL
            for (int d = 0; d < depth_repeats; d++) {
                CKD_UNROLL
                for (int part = 0; part < interleave; part++)
                    pixels[d][part] =
                        depth_term(params, operand, work, work.first_step * tile_depth, depth_at(d) + part);
            }
        }
    }

    static CKD_DEVICE term_t depth_term(const igemm_params_t &params, const igemm_operand_t &operand,
                                        const work_t &work, index_t first_depth, int depth) {
        if constexpr (!Gathered && flat_depth) {
            return term_t{(offset_t)(first_depth + depth) * (offset_t)operand.depth_strides[3], {}};
        } else if constexpr (step_in_one_tap) {
            // The divisions are then the same for all threads, and run on the scalar unit.
            term_t term = term_of<depth_space, Gathered>(params, work, operand.depth_strides, first_depth);
            term.offset += depth * (offset_t)operand.depth_strides[3];
            return term;
        } else {
            return term_of<depth_space, Gathered>(params, work, operand.depth_strides, first_depth + depth);
        }
    }

    static CKD_DEVICE bool in_image(const igemm_params_t &params, const term_t &line, const term_t &depth) {
        using unsigned_t = choose_t<wide_indices, u64_t, u32_t>;
        bool inside = true;
        CKD_UNROLL
        for (int axis = first_axis; axis < 3 && Gathered; axis++)
            inside &= (unsigned_t)(line.coordinates[axis] + depth.coordinates[axis]) <
                      (unsigned_t)params.axes[axis].length;
        return inside;
    }

    // What a thread's loads at one depth of one step have in common.
    struct source_t {
        buffer_t<offset_t> buffer;
        term_t term;
        bool exists;
    };

    // Unwanted loads are masked: behind a branch, AMD's compiler would wait for the others at once.
    CKD_DEVICE source_t source_of(const igemm_params_t &params, const igemm_operand_t &operand,
                                  const work_t &work, index_t first_depth, bool wanted, int d,
                                  int part) const {
        const int depth = depth_at(d) + part;
        const bool exists = whole_steps || first_depth + depth < work.depth;
        if constexpr (moves_buffer) {
            offset_t passed = depth_term(params, operand, work, first_depth, 0).offset;
            offset_t left = wanted ? buffer.size - passed : 0;
            // In the plain loop LLVM may count these in vector registers, and then loops over the lanes to
            // load.
            if constexpr (!CKD_WOVEN)
                passed = uniform((int)passed), left = uniform((int)left);
            return {{buffer.data + passed, left}, {depth * (offset_t)operand.depth_strides[3], {}}, exists};
        } else {
            return {buffer,
                    counts_pixels ? pixels[d][part] : depth_term(params, operand, work, first_depth, depth),
                    bool(wanted & exists)};
        }
    }

    // Starts one load. All of them are started, in the order of the steps and of `i`.
    CKD_DEVICE void fetch_one(const igemm_params_t &params, const source_t &source, char *tile, int d,
                              int part, int i) {
        const offset_t offset = lines[i].offset + source.term.offset;
        const bool valid = source.exists & in_image(params, lines[i], source.term);
        if constexpr (counts_pixels)
            if (i == line_repeats - 1)
                odometer.advance(pixels[d][part]);
#if CKD_CDNA == 4
        if constexpr (loads_directly) {
            static_assert(repeats * threads * 16 == tile_bytes &&
                              (!Transposed || along * Width == panel_lines),
                          "the waves' loads follow one another through the tile");
            source.buffer.load_direct(tile + ((i * depth_repeats + d) * threads + first_thread) * 16, offset,
                                      valid);
            return;
        }
#endif
        const bool has_place = in_tile(line_at(i), depth_at(d) + part);
        if constexpr (!in_background)
            fetched[d][part][i] = source.buffer.template load<bits_t>(offset, valid & has_place);
        else if (has_place)
            source.buffer.template copy<sizeof(vector_t), !Gathered && caches_filter>(tile + places[d][i],
                                                                                      offset, valid);
    }

    // Starts one step's loads; deposit() or wait_for_copies() completes them.
    CKD_DEVICE void fetch(const igemm_params_t &params, const igemm_operand_t &operand, const work_t &work,
                          index_t first_depth, bool wanted, char *tile) {
        if (in_background && !wanted)
            return;
        CKD_UNROLL
        for (int d = 0; d < depth_repeats; d++) {
            CKD_UNROLL
            for (int part = 0; part < interleave; part++) {
                const source_t source = source_of(params, operand, work, first_depth, wanted, d, part);
                CKD_UNROLL
                for (int i = 0; i < line_repeats; i++)
                    fetch_one(params, source, tile, d, part, i);
            }
        }
    }

    CKD_DEVICE void deposit_one(char *tile, int d, int i) {
        // Whole words where there are any: clang takes apart and rebuilds a word that it knows as elements.
        constexpr int unit_bytes = Width * size >= 4 ? 4 : size, units = Width * size / unit_bytes;
        constexpr int piece_units = smaller(units * interleave, 16 / unit_bytes);
        using unit_t = choose_t<unit_bytes == 4, u32_t, Stored>;
        using row_t = pack_t<unit_t, units>;
        using piece_t = pack_t<unit_t, piece_units>;

        row_t rows[interleave];
        CKD_UNROLL
        for (int part = 0; part < interleave; part++) {
            if constexpr (same_type<T, Stored>)
                rows[part] = bit_cast<row_t>(fetched[d][part][i]);
            else
                rows[part] = bit_cast<row_t>(convert<Stored>(bit_cast<vector_t>(fetched[d][part][i])));
        }
        piece_t pieces[units * interleave / piece_units];
        CKD_UNROLL
        for (int unit = 0; unit < units; unit++) {
            unit_t column[interleave];
            CKD_UNROLL
            for (int part = 0; part < interleave; part++)
                column[part] = rows[part][unit];
            if constexpr (unit_bytes == 4 && interleave > 1)
                interleave_words(column);
            CKD_UNROLL
            for (int part = 0; part < interleave; part++) {
                const int at = unit * interleave + part;
                pieces[at / piece_units][at % piece_units] = column[part];
            }
        }
        CKD_UNROLL
        for (int p = 0; p < units * interleave / piece_units; p++)
            if (in_tile(line_at(i), depth_at(d)))
                *(bits_of_t<sizeof(piece_t)> *)(tile + (places[d][i] ^ 16 * p)) =
                    bit_cast<bits_of_t<sizeof(piece_t)>>(pieces[p]);
    }

    CKD_DEVICE void deposit(char *tile) {
        CKD_UNROLL
        for (int d = 0; d < depth_repeats && !in_background; d++) {
            CKD_UNROLL
            for (int i = 0; i < line_repeats; i++)
                deposit_one(tile, d, i);
        }
    }

    // Swizzles repeat every 8 or 16 rows. Adding whole periods apart lets them become constant offsets.
    static CKD_DEVICE Fragment fragment(const char *tile, int first_line, int first_depth) {
        const int plain_line = Transposed ? 0 : first_line;
        const int plain_depth = Transposed ? first_depth & -(in_panels ? 16 : 8 * interleave) : 0;
        const auto at = [&](int line, int depth) {
            return tile + byte_of(first_line - plain_line + line, first_depth - plain_depth + depth) +
                   (plain_line * tile_depth + plain_depth * (in_panels ? panel_lines : Lines)) * size;
        };
        if constexpr (!Transposed)
            return Fragment::load(at);
        else if constexpr (interleaved)
            return Fragment::load_words(at);
        else
            return Fragment::load_transposed(at);
    }
};
