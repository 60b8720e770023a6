unit_tests += {
  'collapsed_write': files('test_collapsed_write.c'),
  'collapsed_read': files('test_collapsed_read.c'),
  'pprof': files('test_pprof.c'),
  'labels': files('test_labels.c'),
  'profile': files('test_profile.c'),
}
