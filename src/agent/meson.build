sources += files(
  'config.c',
  'config_environment.c',
  'config_file.c',
  'config_flags.c',
  'config_print.c',
  'draft.c',
  'ini_syntax.c',
  'options.c',
  'units.c',
  'values.c',
)
