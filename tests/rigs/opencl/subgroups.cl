/* Subgroups in plain OpenCL C, by the specifications of cl_khr_subgroup_shuffle, cl_intel_subgroups and
 * cl_intel_subgroup_matrix_multiply_accumulate. Neighbouring work-items are in different subgroups, as OpenCL allows. */
#define RIG_LANES(threads) __local uint4 rig_lanes[threads]
#define RIG_SUBGROUPS ((get_local_size(0) + RIG_SUBGROUP - 1) / RIG_SUBGROUP)
#define get_max_sub_group_size() RIG_SUBGROUP
#define get_sub_group_id() (get_local_id(0) % RIG_SUBGROUPS)
#define get_sub_group_local_id() (get_local_id(0) / RIG_SUBGROUPS)
#define intel_reqd_sub_group_size(size) unused

/* Returns the values of the work-item's own subgroup. */
__local uint4 *rig_exchange(__local uint4 *lanes, uint4 own) {
    __local uint4 *subgroup = lanes + get_sub_group_id() * RIG_SUBGROUP;
    barrier(CLK_LOCAL_MEM_FENCE);
    subgroup[get_sub_group_local_id()] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    return subgroup;
}

#define sub_group_shuffle_xor(value, mask) rig_exchange(rig_lanes, (uint4)(value))[get_sub_group_local_id() ^ (mask)].x
#define intel_sub_group_shuffle_xor sub_group_shuffle_xor

float rig_f16(ushort bits) { return vload_half(0, (const half *)&bits); }
float rig_bf16(ushort bits) { return as_float((uint)bits << 16); }

/* Element m of lane l's `a` is the l-th 16 bits of row m. A lane has a whole column of `b`, and of the result. */
#define RIG_MAD(name, sum, product)                                                                                    \
    sum##8 rig_mad_##name(__local uint4 *lanes, short8 a, int8 b, sum##8 c) {                                          \
        __local ushort *rows = (__local ushort *)rig_exchange(lanes, as_uint4(a));                                     \
        for (int m = 0; m < 8; m++)                                                                                    \
            for (int l = 0; l < 16; l++) {                                                                             \
                ushort x = rows[8 * l + m], y = ((ushort *)&b)[l];                                                     \
                ((sum *)&c)[m] += product;                                                                             \
            }                                                                                                          \
        return c;                                                                                                      \
    }
RIG_MAD(f16, float, rig_f16(x) * rig_f16(y))
RIG_MAD(bf16, float, rig_bf16(x) * rig_bf16(y))
RIG_MAD(i8, int, (char)x * (char)y + (char)(x >> 8) * (char)(y >> 8))

#define intel_sub_group_f16_f16_matrix_mad_k16(a, b, c) rig_mad_f16(rig_lanes, a, b, c)
#define intel_sub_group_bf16_bf16_matrix_mad_k16(a, b, c) rig_mad_bf16(rig_lanes, a, b, c)
#define intel_sub_group_i8_i8_matrix_mad_k32(a, b, c) rig_mad_i8(rig_lanes, a, b, c)
