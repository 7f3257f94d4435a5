#!/usr/bin/env bash
# Runs a command beside a one-node Slurm on the loopback address, and stops that Slurm afterwards:
#
#     tools/slurm.sh .venv/bin/pytest -m slurm
#
# It needs Debian's slurmctld, slurmd, slurm-client and munge. Its key, sockets and state are in a temporary folder, so
# it touches no Slurm or munge that the machine already has.
set -euo pipefail
export PATH="$PATH:/usr/sbin"
for program in munged slurmctld slurmd sbatch; do
    command -v "$program" >/dev/null || { echo "$program is missing: apt-get install slurmctld slurmd slurm-client munge" >&2; exit 2; }
done

home=$(mktemp -d)
chmod 755 "$home"
mkdir "$home/state" "$home/spool"
export SLURM_CONF="$home/slurm.conf" HYPOTEST_TEST_SLURM=1
daemons=()
stop() {
    timeout 5 scancel --user "$(id -un)" 2>/dev/null || true
    kill "${daemons[@]}" 2>/dev/null || true
    wait
    rm -rf "$home"
}
trap stop EXIT

read -r controller node < <(python3 -c '
import socket
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(each.getsockname()[1] for each in sockets))')
cat >"$SLURM_CONF" <<CONF
ClusterName=hypotest
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$controller
SlurmdPort=$node
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$home/munge.socket,cred_expire=5
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
MaxArraySize=2
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=2
ReturnToService=2
NodeName=local NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=tests Nodes=local Default=YES MaxTime=INFINITE State=UP
CONF

(umask 077 && head -c 128 /dev/urandom >"$home/munge.key")
munged --foreground --force --key-file="$home/munge.key" --socket="$home/munge.socket" \
    --pid-file="$home/munge.pid" --seed-file="$home/munge.seed" >"$home/munged.log" 2>&1 &
daemons+=($!)
for _ in $(seq 50); do [ -S "$home/munge.socket" ] && break; sleep 0.1; done
slurmctld -D >"$home/slurmctld.log" 2>&1 &
daemons+=($!)
slurmd -D -N local >"$home/slurmd.log" 2>&1 &
daemons+=($!)

for _ in $(seq 30); do
    if [ "$(timeout 2 sinfo --noheader --format=%T 2>/dev/null)" = idle ]; then
        "$@"
        exit
    fi
    sleep 0.5
done
echo "Slurm did not start." >&2
tail -n 20 "$home"/*.log >&2
exit 1
