// Where an operand's element is: the sum of a term for its line and a term for its depth.
#include "kernels/families/igemm/work.hip"

// What an index along the lines, or along the depth, adds to an element's place.
struct term_t {
    offset_t offset;
    index_t coordinates[3]; // of the gathered operand alone
};

template <space_t Space, bool Gathered>
CKD_DEVICE term_t term_of(const igemm_params_t &params, const work_t &work, const long long (&strides)[4],
                          index_t index) {
    const digits_t digits = digits_of<Space>(params, work, index);
    term_t term{digits.other * (offset_t)strides[3], {}};
    CKD_UNROLL
    for (int axis = first_axis; axis < 3 && Space != of_channels; axis++) {
        const igemm_axis_t &along = params.axes[axis];
        index_t at = digits.spatial[axis];
        if constexpr (Gathered)
            at = Space == of_taps ? at * (index_t)along.tap_step
                                  : at * (index_t)along.pixel_step + work.origin[axis];
        term.coordinates[axis] = at;
        term.offset += (offset_t)at * (offset_t)strides[axis];
    }
    return term;
}

// Moves a pixel's term on by a step of the loop with no division: it adds the step's digits, and carries.
template <bool Gathered> struct odometer_t {
    term_t step;
    index_t units[3], spans[3], ends[3]; // of the coordinates
    offset_t wraps[3];                   // what a carry adds to the offset

    CKD_DEVICE void set(const igemm_params_t &params, const work_t &work, const long long (&strides)[4]) {
        const term_t first = term_of<of_pixels, Gathered>(params, work, strides, 0);
        step = term_of<of_pixels, Gathered>(params, work, strides, tile_depth);
        step.offset -= first.offset;
        offset_t outer_unit = (offset_t)strides[3];
        CKD_UNROLL
        for (int axis = first_axis; axis < 3; axis++) {
            step.coordinates[axis] -= first.coordinates[axis];
            units[axis] = Gathered ? (index_t)params.axes[axis].pixel_step : 1;
            spans[axis] = units[axis] * (index_t)params.axes[axis].pixels.value;
            ends[axis] = first.coordinates[axis] + spans[axis];
            wraps[axis] = outer_unit - spans[axis] * (offset_t)strides[axis];
            outer_unit = units[axis] * (offset_t)strides[axis];
        }
    }

    CKD_DEVICE void advance(term_t &pixel) const {
        bool carry = false;
        pixel.offset += step.offset;
        CKD_UNROLL
        for (int axis = 2; axis >= first_axis; axis--) {
            const index_t at = pixel.coordinates[axis] + step.coordinates[axis] + (carry ? units[axis] : 0);
            carry = at >= ends[axis];
            pixel.coordinates[axis] = at - (carry ? spans[axis] : 0);
            pixel.offset += carry ? wraps[axis] : 0;
        }
    }
};
