unit_tests += {
  'as_user': files('test_as_user.c'),
  'in_root': files('test_in_root.c'),
  'procfs': files('test_procfs.c'),
  'service_name': files('test_service_name.c'),
}
