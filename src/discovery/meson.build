sources += files(
  'as_user.c',
  'cgroup.c',
  'cgroup_files.c',
  'in_root.c',
  'maps.c',
  'matcher.c',
  'process.c',
  'procfs.c',
  'runtime.c',
  'scanner.c',
  'selector.c',
  'service_name.c',
)
