#include "cli/model/samples.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#include "cli/model/inputs.h"
#include "cli/model/pixels.h"
#include "cli/model/waveform.h"
#include "cli/terminal.h"
#include "support/file.h"

static int by_text(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

static cli_medium medium_by_name(const char *name) {
    static const char *const pictures[] = {".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".gif", ".bmp"};
    const char *ending = strrchr(name, '.');
    for (int i = 0; i < TN_COUNT(pictures) && ending; i++)
        if (strcasecmp(ending, pictures[i]) == 0) return CLI_PICTURES;
    return ending && strcasecmp(ending, ".wav") == 0 ? CLI_SOUNDS : CLI_ARRAYS;
}

/* Lists the folder's entries in order, without the hidden ones. */
static tn_strings entries_of(tn_ctx *c, const char *folder) {
    DIR *listing = opendir(folder);
    if (!listing) tn_fail(c, TN_BAD_FILE, "cannot read %s: %s", tn_quoted(c, folder), strerror(errno));
    tn_strings paths = {0};
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (entry->d_name[0] != '.') TN_PUSH(c, paths, tn_path_join(c, folder, entry->d_name));
    closedir(listing);
    if (paths.len) qsort(paths.v, (size_t)paths.len, sizeof *paths.v, by_text);
    return paths;
}

/* Data sets often have a folder for each class, so one level of those is searched too. */
static void find_files(tn_ctx *c, const char *folder, cli_medium medium, int levels, tn_strings *paths) {
    tn_strings entries = entries_of(c, folder);
    TN_EACH (path, entries) {
        if (levels && tn_is_folder(path)) find_files(c, path, medium, levels - 1, paths);
        else if (medium_by_name(path) == medium && tn_is_file(path)) TN_PUSH(c, *paths, path);
    }
}

typedef struct {
    cli_medium medium;
    tn_strings paths;
} sample_files;

/* A folder is read as pictures, unless it has no pictures and does have sounds. */
static sample_files list_files(tn_ctx *c, const char *path) {
    sample_files found = {CLI_PICTURES};
    if (!tn_is_folder(path)) {
        found.medium = cli_medium_of(tn_map_file(c, path));
        TN_PUSH(c, found.paths, path);
        return found;
    }
    find_files(c, path, CLI_PICTURES, 1, &found.paths);
    if (found.paths.len) return found;
    find_files(c, path, CLI_SOUNDS, 1, &found.paths);
    if (found.paths.len) found.medium = CLI_SOUNDS;
    return found;
}

/* If no name is given, the samples are for the only input. Pictures may also be for the only input that has a picture's
 * axes. */
static const cli_input *input_for(tn_ctx *c, const cli_model *m, const char *flag, const char *name,
                                  cli_medium medium) {
    const cli_input *found = name ? cli_find_input(m, name) : NULL;
    if (name && !found)
        tn_fail(c, TN_BAD_ARGUMENT, "there is no input %s%s", tn_quoted(c, name), cli_input_hint(c, m, name));
    if (name || m->inputs.len == 1) return name ? found : m->inputs.v[0];
    int count = 0;
    TN_EACH (input, m->inputs)
        if (medium == CLI_PICTURES && input->info.rank >= 3) {
            found = input;
            count++;
        }
    if (count != 1)
        tn_fail(c, TN_BAD_ARGUMENT, "say which input the %s are for, with %s NAME=PATH",
                medium == CLI_PICTURES ? "pictures" : "sounds", flag);
    return found;
}

typedef struct {
    const char *path;
    cli_medium medium;
    tn_tensor_info input;
    const cli_options *options;
    int first_rate; /* of the set's first sound, once that is read */
    DLTensor sample;
} sample_job;

static DLTensor read_sound(tn_ctx *c, sample_job *job, tn_bytes file) {
    if (!cli_is_wav(file)) tn_fail(c, TN_BAD_FILE, "this is not a WAV file; remove it");
    cli_sound sound = cli_read_wav(c, file);
    if (!job->first_rate) cli_check_sample_rate(c, sound, job->options->sample_rate);
    else if (sound.rate != job->first_rate)
        tn_fail(c, TN_BAD_FILE, "the sound is at %d Hz, but those before it are at %d; resample it", sound.rate,
                job->first_rate);
    job->first_rate = sound.rate;
    return cli_waveform_tensor(c, sound, &job->input);
}

static DLTensor read_picture(tn_ctx *c, const sample_job *job, tn_bytes file) {
    if (!cli_is_picture(file)) tn_fail(c, TN_BAD_FILE, "this is not a " CLI_PICTURE_KINDS " picture; remove it");
    tn_tensor_info one = job->input;
    if (one.rank == 4) one.shape = TN_INTS(c, 1, one.shape[1], one.shape[2], one.shape[3]).v;
    cli_pixel_format format = job->options->pixels;
    return cli_picture_tensor(c, cli_read_picture(c, file, format.background), &one, format, &(cli_picture_size){0});
}

/* Reads one file as a stack of one sample. If the input takes a batch of pictures, the sample is one item of that
 * batch. */
static void read_sample(tn_ctx *c, void *argument) {
    sample_job *job = argument;
    tn_bytes file = tn_map_file(c, job->path);
    tn_push_context(c, "%s", tn_quoted(c, job->path));
    DLTensor t = job->medium == CLI_SOUNDS ? read_sound(c, job, file) : read_picture(c, job, file);
    job->sample = tn_dl_convert(c, &t, job->input.dtype.bits ? job->input.dtype : TN_DL_FLOAT32);
    if (t.ndim == 4) return;
    tn_ints stacked = TN_INTS(c, 1);
    for (int axis = 0; axis < t.ndim; axis++) TN_PUSH(c, stacked, t.shape[axis]);
    job->sample.ndim = stacked.len;
    job->sample.shape = stacked.v;
}

static void keep_sample(tn_ctx *c, void *argument) {
    DLTensor *t = &((sample_job *)argument)->sample;
    *t = tn_dl_copy(c, t);
}

/* Each is read in a context of its own, since a photograph takes far more memory than the sample that is made of it. */
static tn_named_tensors read_files(tn_ctx *c, const cli_model *m, const char *flag, cli_source from,
                                   sample_files files) {
    const cli_input *input = input_for(c, m, flag, from.name, files.medium);
    if (!files.paths.len)
        tn_fail(c, TN_BAD_FILE,
                "%s holds no " CLI_PICTURE_KINDS " pictures, and no WAV files; give %s a folder that does, or an .npz",
                tn_quoted(c, from.path), flag);
    tn_named_tensors arrays = {0};
    sample_job job = {NULL, files.medium, input->info, m->options};
    TN_EACH (path, files.paths) {
        job.path = path;
        tn_work_apart(c, read_sample, keep_sample, &job);
        TN_PUSH(c, arrays, (tn_named_tensor){input->info.name, job.sample});
        cli_show_progress("reading", arrays.len, files.paths.len);
    }
    return arrays;
}

static tn_named_tensors read_archive(tn_ctx *c, tn_bytes file, const char *name) {
    tn_named_tensors all = cli_read_npz(c, file), chosen = {0};
    if (!all.len) tn_fail(c, TN_BAD_FILE, "it holds no arrays");
    if (!name && cli_is_nameless(all)) name = "";
    if (!name) return all;
    TN_PUSH(c, chosen, (tn_named_tensor){name, cli_choose_array(c, all, name)});
    return chosen;
}

tn_named_tensors cli_read_samples(tn_ctx *c, const cli_model *m, const char *flag, const char *text) {
    cli_source from = cli_parse_source(c, m, text, false);
    sample_files files = list_files(c, from.path);
    if (files.medium != CLI_ARRAYS) return read_files(c, m, flag, from, files);
    tn_bytes file = tn_map_file(c, from.path);
    tn_named_tensors arrays = {0};
    tn_push_context(c, "%s", tn_quoted(c, from.path));
    if (cli_is_npz(file)) arrays = read_archive(c, file, from.name);
    else if (cli_is_npy(file)) TN_PUSH(c, arrays, (tn_named_tensor){from.name ? from.name : "", cli_read_npy(c, file)});
    else tn_fail(c, TN_BAD_FILE, "%s takes an .npz, a .npy, pictures or WAV files, and this is none of them", flag);
    tn_pop_context(c);
    return arrays;
}

cli_medium cli_medium_of_samples(tn_ctx *c, const cli_model *m, const char *text) {
    return list_files(c, cli_parse_source(c, m, text, false).path).medium;
}
