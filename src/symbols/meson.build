sources += files(
  'address_space.c',
  'binary.c',
  'elf_file.c',
  'go_table.c',
  'mapped_file.c',
  'store.c',
  'unwinder.c',
)
subdir('unwind')
