#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <time.h>

#include "compiler/cache.h"
#include "harness.h"
#include "toy_models.h"

static const char *entry_for(tn_ctx *c, int key) { return tn_cache_path(c, tn_format(c, "%064x", key)); }

static void make_older(const char *path, int seconds) {
    struct timeval then = {time(NULL) - seconds, 0};
    assert_int_equal(utimes(path, (struct timeval[]){then, then}), 0);
}

SANDBOXED(the_folder_comes_from_the_environment) {
    setenv("HOME", folder, 1);
    setenv("TENON_CACHE", "", 1);
    setenv("XDG_CACHE_HOME", "relative", 1);
    assert_string_equal(tn_path_folder(c, entry_for(c, 1)), tn_path_join(c, folder, ".cache/tenon"));
    setenv("XDG_CACHE_HOME", folder, 1);
    assert_string_equal(tn_path_folder(c, entry_for(c, 1)), tn_path_join(c, folder, "tenon"));
    const char *own = tn_path_join(c, folder, "a/b");
    setenv("TENON_CACHE", own, 1);
    assert_string_equal(tn_path_folder(c, entry_for(c, 1)), own);
    struct stat info;
    assert_true(stat(own, &info) == 0 && (info.st_mode & 0777) == 0700);
}

SANDBOXED(an_unusable_cache_is_not_an_error) {
    const char *file = tn_path_join(c, folder, "file");
    write_text(c, file, "");
    setenv("TENON_CACHE", file, 1);
    assert_null(entry_for(c, 1));
    tn_artifact artifact = toy_affine(c, 0);
    assert_false(tn_cache_store(c, tn_path_join(c, file, "entry"), &artifact));
    setenv("TENON_CACHE", folder, 1);
    assert_non_null(entry_for(c, 1));
    assert_int_equal(chmod(folder, 0777), 0);
    assert_null(entry_for(c, 1));
}

SANDBOXED(the_least_recently_used_go_first_and_other_files_stay) {
    setenv("TENON_CACHE", folder, 1);
    setenv("TENON_CACHE_MB", "1", 1);
    tn_artifact artifact = toy_affine(c, 0);
    artifact.weight_bytes = 400 << 10;
    const char *entries[] = {entry_for(c, 0), entry_for(c, 1), entry_for(c, 2)};
    for (int i = 0; i < 2; i++) {
        assert_true(tn_cache_store(c, entries[i], &artifact));
        make_older(entries[i], 100 - i);
    }
    const char *users = tn_path_join(c, folder, "mine.tenon"),
               *fresh = tn_path_join(c, folder, TN_UNFINISHED_PREFIX "a"),
               *abandoned = tn_path_join(c, folder, TN_UNFINISHED_PREFIX "b");
    assert_true(tn_cache_copy(c, entries[0], users));
    write_text(c, fresh, "");
    write_text(c, abandoned, "");
    make_older(users, 100000);
    make_older(abandoned, 100000);

    entry_for(c, 0);
    assert_true(tn_cache_store(c, entries[2], &artifact));
    assert_true(tn_is_file(entries[0]) && !tn_is_file(entries[1]) && tn_is_file(entries[2]));
    assert_true(tn_is_file(fresh) && !tn_is_file(abandoned));
    assert_false(tn_cache_copy(c, entries[1], users));
    assert_ok(tn_describe_artifact(c, users, &(tn_artifact){0}, &err));

    artifact.weight_bytes = 2 << 20;
    assert_true(tn_cache_store(c, entries[1], &artifact));
    assert_true(!tn_is_file(entries[0]) && tn_is_file(entries[1]) && !tn_is_file(entries[2]));
}

/* With no room in the cache, every store evicts what the other threads are reading. */
static void store_and_read(tn_ctx *c, void *artifact) {
    for (int i = 0; i < 100; i++) {
        const char *entry = entry_for(c, i % 2);
        TN_ASSERT(c, entry && tn_cache_store(c, entry, artifact));
        tn_status status = tn_describe_artifact(c, entry, &(tn_artifact){0}, NULL);
        TN_ASSERT(c, status == TN_OK || status == TN_BAD_FILE);
    }
}

static void *compete(void *artifact) {
    tn_ctx *c = tn_ctx_new();
    tn_status status = tn_try(c, store_and_read, artifact, NULL);
    tn_ctx_free(c);
    return status == TN_OK ? artifact : NULL;
}

SANDBOXED(an_entry_is_whole_or_absent_under_contention) {
    setenv("TENON_CACHE", folder, 1);
    setenv("TENON_CACHE_MB", "0", 1);
    tn_artifact artifact = toy_affine(c, 0);
    pthread_t threads[4];
    void *results[4];
    for (int i = 0; i < 4; i++) assert_int_equal(pthread_create(&threads[i], NULL, compete, &artifact), 0);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], &results[i]);
    for (int i = 0; i < 4; i++) assert_non_null(results[i]);
    assert_in_range(count_files(folder), 0, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED_TEST(the_folder_comes_from_the_environment),
        SANDBOXED_TEST(an_unusable_cache_is_not_an_error),
        SANDBOXED_TEST(the_least_recently_used_go_first_and_other_files_stay),
        SANDBOXED_TEST(an_entry_is_whole_or_absent_under_contention),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
