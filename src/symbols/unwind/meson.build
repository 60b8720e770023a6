sources += files(
  'blocks.c',
  'eh_frame.c',
  'evaluator.c',
  'explore.c',
  'program.c',
  'rule.c',
  'rule_cache.c',
  'rulebook.c',
  host_machine.cpu_family() == 'aarch64' ? 'arm64.c' : 'x86_64.c',
)
