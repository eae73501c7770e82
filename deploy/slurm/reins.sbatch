#!/usr/bin/env bash
# Runs one job on all the nodes of an allocation, and requeues itself until the job has finished. The arguments are
# those of `reins submit`, and the folder that you submit from must be on a file system that the nodes share:
#
#   sbatch --gpus-per-node=1 --cpus-per-task=16 --time=4:00:00 \
#     PREFIX/share/reins/deploy/slurm/reins.sbatch recipe.yaml [OVERRIDE...]
#
#   REINS                 PREFIX/bin/reins, at a path that all nodes have (default: reins, from PATH)
#   REINS_AGENT_OPTIONS   For each `reins agent`, such as --cpu
#   REINS_SAVE_MARGIN     Seconds between the save deadline and the allocation's end
#   REINS_MAX_IDLE        Allocations in a row with no new checkpoint, after which it gives up
#
#SBATCH --job-name=reins
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300
set -euo pipefail

reins=${REINS:-reins}
read -ra agent_options <<<"${REINS_AGENT_OPTIONS:-}"
# Slurm may send the signal up to a minute early, and the deadline should come first.
save_margin=${REINS_SAVE_MARGIN:-360}
max_idle=${REINS_MAX_IDLE:-3}
join_seconds=300

folder=$PWD/reins-${SLURM_JOB_ID:?start this script with sbatch}
# Each allocation has a controller of its own. What carries over is the job's checkpoint.
state=$folder/allocation-${SLURM_RESTART_COUNT:-0}
export REINS_CREDENTIALS=$state/credentials.json

say() { echo "reins.sbatch: $*" >&2; }
fail() {
  say "$@"
  exit 1
}
alive() { kill -0 "$1" 2>/dev/null; }
allocation() { SLURM_TIME_FORMAT=%s squeue --noheader --states=all --jobs="$SLURM_JOB_ID" --format="$1"; }
field() { "$reins" status "$job" --field "$1"; }

# Slurm's SIGTERM may reach the controller too. It comes back at once, so that the job can still save.
serve() {
  local options=()
  if ((SLURM_JOB_NUM_NODES > 1)); then
    options=(--listen 0.0.0.0:0 --advertise "$(sinfo --noheader --nodes="$SLURMD_NODENAME" --format=%o | head -n 1)")
  fi
  trap : TERM
  trap 'kill "$!"; wait; exit' HUP
  while :; do
    "$reins" controller --state-dir "$state" "${options[@]}" &
    while alive $!; do wait $! || :; done
    [[ -e $REINS_CREDENTIALS ]] || exit 1
    sleep 0.2 || :
  done
}

await_nodes() {
  until [[ -e $REINS_CREDENTIALS ]] && (($("$reins" nodes 2>/dev/null | grep -c ' ready ') == SLURM_JOB_NUM_NODES)); do
    alive "$server" || fail "the controller did not start"
    alive "$agents" || fail "the agents did not start"
    ((SECONDS < join_seconds)) || fail "not every node reached the controller on $SLURMD_NODENAME in $join_seconds s"
    sleep 0.2
  done
}

submit() {
  local end options=()
  end=$(allocation %e)
  [[ ! $end =~ ^[0-9]+$ ]] || options=(--save-by $((end - save_margin)))
  if ((${#options[@]} && end - save_margin <= $(date +%s))); then
    fail "the allocation ends within REINS_SAVE_MARGIN, $save_margin s; raise --time, or lower that"
  fi
  job=$("$reins" submit "$1" "++cluster.num_nodes=$SLURM_JOB_NUM_NODES" "${@:2}" "${options[@]}")
  [[ $(field attempts) != 0 ]] || fail "the job does not fit this allocation: $(field reason)"
}

# Not by SIGTERM, since the one at the time limit would then be the agents' second, which ends a save.
drain_nodes() {
  local node
  say "the allocation is about to end, so the job will save and stop"
  for node in $("$reins" nodes | awk 'NR > 1 { print $1 }'); do "$reins" drain "$node" 2>/dev/null || :; done
  drained=true
}

# The agents have had this signal too, and let the job save. After scancel the job must stay cancelled, and after a
# preemption Slurm requeues it. At the time limit nobody else will, and there may be no later chance.
on_terminate() {
  terminated=true
  if [[ -n $job && $(allocation %r) == TimeLimit ]]; then
    conclude
    wait "$agents" || : # The job may yet save.
    exit
  fi
}

requeue_if_moving() {
  local step best=0 idle=0
  step=$(field checkpoint_step)
  [[ ! -e $folder/progress ]] || read -r best idle <"$folder/progress"
  if ((step > best)); then best=$step idle=0; else idle=$((idle + 1)); fi
  echo "$best $idle" >"$folder/progress"
  ((idle < max_idle)) || fail "giving up: no new checkpoint in $idle allocations"
  say "requeueing"
  trap '' TERM
  scontrol requeue "$SLURM_JOB_ID"
}

conclude() {
  if grep -qs '"status": "finished"' "$(field log_folder)/status.json"; then
    say "the job has finished"
  elif [[ $(field state) =~ finished|failed|cancelled ]]; then
    "$reins" wait "$job" # Says how it ended, and gives the exit status.
  elif $terminated && [[ $(allocation %r) != TimeLimit ]]; then
    say "Slurm has ended the allocation; the newest checkpoint is of step $(field checkpoint_step)"
  else
    requeue_if_moving
  fi
}

shut_down() {
  ! alive "$agents" || scancel --signal=TERM "$SLURM_JOB_ID" || :
  kill -HUP "$server" ${follower:+"$follower"} 2>/dev/null || :
}

(($#)) || fail "name a recipe: sbatch [OPTION...] reins.sbatch CONFIG [OVERRIDE...]"
command -v "$reins" >/dev/null || fail "there is no program $reins; install it where all nodes see it, and put it on PATH or set REINS"
mkdir -p "$folder"
job='' terminated=false ending=false drained=false
trap 'ending=true' USR1
trap on_terminate TERM

serve &
server=$!
srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --cpu-bind=none \
  --kill-on-bad-exit=1 --export=ALL "$reins" agent "${agent_options[@]}" &
agents=$!
trap shut_down EXIT

await_nodes
submit "$@"
say "to look at it: export REINS_CREDENTIALS=$REINS_CREDENTIALS"
(trap '' TERM && exec "$reins" logs "$job" --follow) &
follower=$!

# Until the job ends, or is left without nodes.
while alive "$follower" && alive "$agents"; do
  if $drained; then
    [[ $(field state) != queued ]] || break
  elif $ending; then
    drain_nodes
  fi
  sleep 0.5 || :
done
conclude
