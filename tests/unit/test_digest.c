#include "harness.h"
#include "runtime/checksum.h"
#include "support/digest.h"

/* Of the bytes (7 * i + 3) % 251, by Python's xxhash.xxh64 and xxhash.xxh3_128. */
static const struct {
    int size;
    uint64_t xxh64;
    const char *xxh3;
} vectors[] = {
    {0, 0xef46db3751d8e999, "99aa06d3014798d86001c324468d497f"},
    {1, 0x1f25c8d0bc1f4bb6, "22bbb76b211a39ba13e608bc156defed"},
    {31, 0xa2aa5f33cc4a6119, "670ee2d79d2552f8262deca043341a5b"},
    {32, 0x23c3c17ef790fd97, "4f130f27ab6baf45d761fd22e8ad5262"},
    {127, 0xf53de7bfec0d7554, "5209a477a7205211dabedf2b76e7984a"},
    {128, 0xa0a0ae06f88ab606, "a04233e3c9599748ef7e4d57ed67de26"},
    {129, 0x8ed7d1d815851679, "6e83694c09641bb7a28da26446fd5ab0"},
    {256, 0x88229896024c154a, "6949c659ffb2c9bd09e7b9170a140747"},
    {100003, 0x148a2fdf3ea2c6e5, "ed826d2b4647a0d7ae430b63a577f0c4"},
};

SANDBOXED(hashes_match_other_implementations_however_the_bytes_are_split) {
    tn_ints pieces = TN_INTS(c, 1, 7, 32, 128, 300, 1 << 20);
    for (int v = 0; v < TN_COUNT(vectors); v++) {
        int size = vectors[v].size;
        uint8_t *bytes = TN_NEW(c, uint8_t, size);
        for (int i = 0; i < size; i++) bytes[i] = (uint8_t)((7 * i + 3) % 251);
        TN_EACH (piece, pieces) {
            tn_checksum sum = tn_checksum_start();
            tn_digest digest = tn_digest_start();
            for (int64_t at = 0; at < size; at += piece) {
                tn_checksum_add(&sum, bytes + at, (size_t)tn_imin(piece, size - at));
                tn_digest_add(&digest, bytes + at, (size_t)tn_imin(piece, size - at));
            }
            assert_int_equal(tn_checksum_value(&sum), vectors[v].xxh64);
            assert_string_equal(tn_digest_hex(c, &digest), vectors[v].xxh3);
        }
    }
}

static const char *digest_of(tn_ctx *c, const char *first, const char *second) {
    tn_digest digest = tn_digest_start();
    tn_digest_add_string(&digest, first);
    tn_digest_add_string(&digest, second);
    return tn_digest_hex(c, &digest);
}

SANDBOXED(fields_do_not_run_together) { assert_string_not_equal(digest_of(c, "ab", "c"), digest_of(c, "a", "bc")); }

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED_TEST(hashes_match_other_implementations_however_the_bytes_are_split),
        SANDBOXED_TEST(fields_do_not_run_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
