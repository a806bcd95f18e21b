/* A real SPANK plugin with pyxis's options, so that Slurm itself decides whether and how often it is loaded.
 * It only puts pyxis.py, with the options that were given, in front of each task's command. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <slurm/slurm_version.h>
#include <slurm/spank.h>

SPANK_PLUGIN(pyxis, 1)

#define MOST 64
static char *with_value[] = {"container-image", "container-mounts", "container-workdir", "container-name",
                             "container-save", "container-env"};
static char *switches[] = {"container-remap-root", "no-container-remap-root", "container-mount-home",
                           "no-container-mount-home", "container-entrypoint", "no-container-entrypoint",
                           "container-writable", "container-readonly"};
#define VALUES (sizeof with_value / sizeof *with_value)
#define OPTIONS (VALUES + sizeof switches / sizeof *switches)

static struct spank_option options[OPTIONS];
static const char *prefix[MOST + 2] = {"/opt/stand-ins/pyxis.py"};
static int length = 1;

static int remember(int index, const char *value, int remote) {
    if (length == MOST) return -1;
    char *word = malloc(strlen(options[index].name) + (value ? strlen(value) : 0) + 4);
    sprintf(word, options[index].has_arg ? "--%s=%s" : "--%s", options[index].name, value);
    prefix[length++] = word;
    return 0;
}

int slurm_spank_init(spank_t spank, int argc, char **argv) {
    for (int index = 0; index < OPTIONS; index++) {
        int has_value = index < VALUES;
        char *name = has_value ? with_value[index] : switches[index - VALUES];
        options[index] = (struct spank_option){name, has_value ? "VALUE" : 0, "[pyxis]", has_value, index, remember};
        spank_option_register(spank, &options[index]);
    }
    return 0;
}

int slurm_spank_task_init(spank_t spank, int argc, char **argv) {
    if (length == 1) return 0;
    prefix[length] = "--";
    return spank_prepend_task_argv(spank, length + 1, prefix);
}
