sources += files(
  'arm64.c',
  'blocks.c',
  'eh_frame.c',
  'evaluator.c',
  'explore.c',
  'program.c',
  'rule.c',
  'rule_cache.c',
  'rulebook.c',
  'x86_64.c',
)
