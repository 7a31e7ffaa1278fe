#include "harness.h"
#include "runtime/checksum.h"
#include "support/digest.h"

/* Of the bytes (7 * i + 3) % 251, by Python's xxhash.xxh64 and hashlib.blake2b(digest_size=32). */
static const struct {
    int size;
    uint64_t xxh64;
    const char *blake2b;
} vectors[] = {
    {0, 0xef46db3751d8e999, "0e5751c026e543b2e8ab2eb06099daa1d1e5df47778f7787faab45cdf12fe3a8"},
    {1, 0x1f25c8d0bc1f4bb6, "e88bd757ad5b9bedf372d8d3f0cf6c962a469db61a265f6418e1ffed86da29ec"},
    {31, 0xa2aa5f33cc4a6119, "eb761e66d010cbc36adb8215c3c1681e1d5d35a86d5f4d074ffcb74e66e7234a"},
    {32, 0x23c3c17ef790fd97, "656300678ffaf08eb513046f55da054581a34f21f3fd453641bd1e8a4ede0113"},
    {127, 0xf53de7bfec0d7554, "7eb3d4fe699cedc52282a1c091627822fe7790ef178af8269c0261d367931246"},
    {128, 0xa0a0ae06f88ab606, "6afdad1409d770bce274b62a69123c97c86ffb40ce9708f3ff9ae4cbba8ba080"},
    {129, 0x8ed7d1d815851679, "69e98b10112e4b7ae396bfbddaee75cc5fe6a9dc1fffc2b11e7c0fc48de04ae5"},
    {256, 0x88229896024c154a, "fabff1fa6173588d4cecdeade31b3237760d62664249e44f621deba4b94367ad"},
    {100003, 0x148a2fdf3ea2c6e5, "55d39e9870161bb231cf5b00f0b53b9b200f81b551bba5efdb53f6c854389251"},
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
            assert_string_equal(tn_digest_hex(c, &digest), vectors[v].blake2b);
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
