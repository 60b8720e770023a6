# shellcheck shell=sh
# Functions for a guest of qemu-kernel.sh that has stoker and the programs of tests/programs/native.
# A scene leaves its profiles, logs, status and times in /out/NAME.

# await SECONDS COMMAND...
await() {
	tries=$(($1 * 10))
	shift
	until "$@" 2>/dev/null; do
		tries=$((tries - 1))
		[ $tries -gt 0 ] || return 1
		sleep 0.1
	done
}

note_time() {
	cut -d ' ' -f 1 /proc/uptime >>"$scene/times"
}

has_settled() {
	# shellcheck disable=SC2086 # $AS is several words or none
	$AS stoker status --json --state-dir "$state" >"$scene/status.json" &&
		grep -q -e '"engine": "' -e '"state": "failed"' "$scene/status.json"
}

# begin NAME 'PROGRAM...' AGENT-ARGUMENTS...: start both, under the wrapper in $AS if there is one.
# Fails if the agent does not come to sample the program.
begin() {
	scene=/out/$1 state=/tmp/$1.state
	mkdir -m 777 "$scene"
	mkfifo "/tmp/$1.gate"
	# shellcheck disable=SC2086
	${PROGRAM_AS:-$AS} $2 <"/tmp/$1.gate" >"$scene/program.log" 2>&1 &
	program=$!
	exec 3>"/tmp/$1.gate"
	shift 2
	await 30 grep -q ready "$scene/program.log"
	note_time
	# shellcheck disable=SC2086
	$AS stoker run --pid $program --service app --output "$scene" --format pprof \
		--state-dir "$state" "$@" >"$scene/agent.log" 2>&1 3>&- &
	agent=$!
	await 60 has_settled_or_ended
	note_time
	grep -qs '"engine": "' "$scene/status.json"
}

has_settled_or_ended() {
	! kill -0 "$agent" || has_settled
}

# Open the gate, and wait without taking a CPU from the program for long.
work() {
	echo >&3
	until grep -q elapsed_ns "$scene/program.log" || ! kill -0 "$program"; do
		sleep 0.2
	done
}

end() {
	has_settled 2>/dev/null
	note_time
	kill "$agent" 2>/dev/null
	wait "$agent"
	echo $? >"$scene/exit"
	note_time
	kill "$program"
	wait "$program" 2>/dev/null
	exec 3>&-
}

# scene NAME 'PROGRAM...' AGENT-ARGUMENTS...
scene() {
	begin "$@" && work
	end
}
