/* HyperPod's srun --auto-resume. No node here is ever flagged as unhealthy, so accepting it is all there is to do. */
#include <slurm/slurm_version.h>
#include <slurm/spank.h>

SPANK_PLUGIN(auto_resume, 1)

static struct spank_option option = {"auto-resume", "[0|1]", "Resume the step after a hardware fault", 1, 0, 0};

int slurm_spank_init(spank_t spank, int argc, char **argv) {
    int for_srun = spank_context() == S_CTX_LOCAL || spank_context() == S_CTX_REMOTE;
    return for_srun ? spank_option_register(spank, &option) : 0;
}
