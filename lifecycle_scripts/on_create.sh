#!/bin/bash
# HyperPod runs this as root on each new node, from its copy of the bucket's folder.
set -eu
export PATH=/opt/slurm/bin:/opt/slurm/sbin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export HOME=/root LC_ALL=C.UTF-8
umask 022
cd "$(dirname "$0")"
exec python3 -u -m lifecycle_scripts "$@"
