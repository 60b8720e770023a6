sources += files(
  'selector.c',
)
