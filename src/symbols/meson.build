sources += files(
  'binary.c',
  'elf_file.c',
  'go_table.c',
  'mapped_file.c',
  'store.c',
)
