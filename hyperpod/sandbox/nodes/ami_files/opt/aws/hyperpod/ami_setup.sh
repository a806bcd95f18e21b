#!/bin/bash
# What HyperPod does itself for a group with no OnCreate script.
# Usage: ami_setup.sh ROLE CONTROLLER_ADDRESS [LUSTRE_SOURCE MOUNT_POINT]
set -euo pipefail
role=$1 controller=$2 source=${3-} mount_point=${4-}

share_home() {
    local home=$mount_point/ubuntu
    mkdir -p "$mount_point"
    echo "$source $mount_point lustre noatime,flock,_netdev 0 0" >>/etc/fstab
    mount "$mount_point"
    if [[ ! -e $home/.ssh/id_rsa ]]; then
        install -d -o ubuntu -g ubuntu -m 700 "$home/.ssh"
        chown ubuntu: "$home"
        runuser -u ubuntu -- ssh-keygen -q -t rsa -b 2048 -N '' -f "$home/.ssh/id_rsa"
        runuser -u ubuntu -- cp "$home/.ssh/id_rsa.pub" "$home/.ssh/authorized_keys"
    fi
    usermod --home "$home" ubuntu
}

start_accounting() {
    export SLURM_DB_USER=slurm SLURM_DB_PASSWORD
    SLURM_DB_PASSWORD=$(openssl rand -hex 16)
    systemctl enable --now mariadb
    mariadb <<<"CREATE DATABASE slurm_acct_db;
        GRANT ALL ON slurm_acct_db.* TO slurm@localhost IDENTIFIED BY '$SLURM_DB_PASSWORD'"
    envsubst </opt/slurm/etc/slurmdbd.conf.template | install -o slurm -g slurm -m 600 /dev/stdin /opt/slurm/etc/slurmdbd.conf
    printf '%s\n' AccountingStorageType=accounting_storage/slurmdbd "AccountingStorageHost=$controller" \
        JobAcctGatherType=jobacct_gather/linux >/opt/slurm/etc/accounting.conf
    systemctl enable --now slurmdbd
    until sacctmgr --noheader list cluster &>/dev/null; do sleep 0.1; done
}

configure_enroot() {
    local disk=/var/tmp candidate kind
    for candidate in /opt/sagemaker /opt/dlami/nvme; do
        if mountpoint -q $candidate; then disk=$candidate; fi
    done
    for kind in RUNTIME CACHE DATA; do
        echo "ENROOT_${kind}_PATH $disk/enroot/${kind,,}-\$(id -u)"
    done >>/etc/enroot/enroot.conf
    printf '%s\n' 'ENROOT_ROOTFS_WRITABLE yes' "ENROOT_TEMP_PATH $disk/enroot" \
        "ENROOT_CONFIG_PATH \$HOME/enroot" >>/etc/enroot/enroot.conf
    echo "d $disk/enroot 1777" >/etc/tmpfiles.d/enroot.conf
    systemd-tmpfiles --create enroot.conf
}

if [[ $source ]]; then share_home; fi
configure_enroot
printf '/var/log/slurm/*.log {\n    size 50M\n    rotate 2\n    copytruncate\n}\n' >/etc/logrotate.d/sagemaker-hyperpod-slurm
if [[ $role == controller ]]; then
    start_accounting
    systemctl enable --now slurmctld
else
    sed -i "s/\$SLURMD_OPTIONS/--conf-server $controller/" /etc/systemd/system/slurmd.service
    systemctl enable --now slurmd
fi
