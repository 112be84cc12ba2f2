#!/usr/bin/env bash
# A real Slurm of three nodes on this machine, in private namespaces whose only network is loopback.
# Needs root and: apt-get install --no-install-recommends slurmctld slurmd slurm-client munge iproute2
# Usage: CLUSTER_DIR=… cluster.sh start | exec COMMAND… | crash-node n2 | start-node n2 | stop
#        | crash-controller | start-controller (which has then forgotten all jobs)
set -euo pipefail
self=$(readlink -f "$0")
state=${CLUSTER_DIR:?set CLUSTER_DIR to a folder for the state of the cluster}
nodes=(n1 n2 n3)

alive() { [ -f "$state/ns.pid" ] && grep -qa "$self" "/proc/$(cat "$state/ns.pid")/cmdline" 2>/dev/null; }
first_process() { local pid; pid=$(cat "$state/ns.pid"); awk '{print $1}' "/proc/$pid/task/$pid/children"; }
inside() { nsenter -t "$(first_process)" -n -m -p --wdns="$PWD" -- "$@"; }
all_idle() { [ "$(inside sinfo -hN -p main -t idle | wc -l)" = "${#nodes[@]}" ]; }
gone() { ! alive; }

retry() {
  for _ in $(seq 150); do "$@" >/dev/null 2>&1 && return; sleep .2; done
  echo "timed out: $*" >&2
  return 1
}

# Each node has its own host name and process namespace, so one kill takes it down with its jobs.
node() {
  unshare --uts --pid --fork --mount-proc --kill-child \
    bash -c "hostname $1; slurmd -D ${2:-} -N $1 & wait" </dev/null >>"$state/log/$1.out" 2>&1 &
  echo $! >"$state/$1.pid"
}

controller() {
  slurmctld -D "$@" </dev/null >>"$state/log/slurmctld.out" 2>&1 &
  echo $! >"$state/controller.pid"
  retry scontrol ping
}

configure() {
  mkdir -p "$state"/{etc,log,state,spool,munge}
  sed "s#@STATE@#$state#g" "$(dirname "$self")/slurm.conf.in" >"$state/etc/slurm.conf"
  echo "127.0.0.1 localhost $(hostname) ${nodes[*]}" >"$state/hosts"
}

case ${1:-} in
start)
  if alive; then echo "already running" >&2; exit 1; fi
  configure
  setsid unshare --net --mount --pid --fork --mount-proc --kill-child "$self" _init </dev/null >"$state/log/init.out" 2>&1 &
  echo $! >"$state/ns.pid"
  sleep .5
  retry all_idle
  ;;
_init)
  ip link set lo up
  ip addr add 127.0.0.2/8 dev lo
  mount --bind "$state/etc" /etc/slurm # SLURM_CONF would not do: Snakemake strips SLURM_* before srun
  mount --bind "$state/hosts" /etc/hosts
  mount -t tmpfs -o mode=755 tmpfs /run
  mkdir /run/munge
  mungekey -c -k "$state/munge/key"
  munged -F -f --key-file="$state/munge/key" --seed-file="$state/munge/seed" --log-file="$state/log/munged.log" &
  retry munge -n
  controller
  for name in "${nodes[@]}"; do node "$name"; done
  sleep infinity &
  wait
  ;;
exec) shift; inside "$@" ;;
crash-node) inside kill -9 "$(cat "$state/$2.pid")" ;;
start-node) inside "$self" _node "$2" ;;
_node) node "$2" -b ;;
crash-controller) inside kill -9 "$(cat "$state/controller.pid")" ;;
start-controller) inside "$self" _controller ;;
_controller) controller -c ;;
stop) if alive; then kill -9 "$(first_process)"; retry gone; fi ;;
*) sed -n 2,5p "$self"; exit 2 ;;
esac
