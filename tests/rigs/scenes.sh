# shellcheck shell=sh
# Functions for a guest of qemu-kernel.sh that has stoker and the programs of tests/programs/native.
# A scene leaves its profiles, logs, status and times in /out/NAME.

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
	await_output ready
	note_time
	# shellcheck disable=SC2086
	$AS stoker run --pid $program --service app --output "$scene" --format pprof \
		--interval 2s --state-dir "$state" "$@" >"$scene/agent.log" 2>&1 3>&- &
	agent=$!
	until has_settled || ! kill -0 "$agent"; do
		sleep 0.2
	done 2>/dev/null
	note_time
	grep -qs '"engine": "' "$scene/status.json"
}

await_output() {
	until grep -q "$1" "$scene/program.log" || ! kill -0 "$program"; do
		sleep 0.2
	done
}

work() {
	echo >&3
	await_output elapsed_ns
}

# Emulation can make the first reading of kallsyms take longer than a stopping agent waits.
await_profile() {
	until ls "$scene"/*.pb.gz || ! kill -0 "$agent"; do
		sleep 0.2
	done >/dev/null 2>&1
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
	begin "$@" && work && await_profile
	end
}
