sources += files(
  'check.c',
  'convert.c',
  'destination.c',
  'help.c',
  'load.c',
  'run.c',
  'status.c',
  'push.c',
)
