sources += files(
  'chunk.c',
  'encodings.c',
  'events.c',
  'jfr.c',
  'keymap.c',
  'ledger.c',
  'metadata.c',
  'names.c',
  'pools.c',
  'sampling.c',
  'stacks.c',
  'values.c',
)
