sources += files(
  'check.c',
  'help.c',
)
