sources += files(
  'jvm/async_profiler.c',
  'jvm/attach.c',
  'jvm/collector.c',
  'jvm/library.c',
  'jvm/perfdata.c',
  'jvm/probe.c',
  'jvm/turn.c',
  'jvm/workspace.c',
  'registry.c',
  'target.c',
)
