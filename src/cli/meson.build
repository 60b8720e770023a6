sources += files(
  'check.c',
  'convert.c',
  'destination.c',
  'help.c',
  'load.c',
  'push.c',
  'run.c',
  'status.c',
)
