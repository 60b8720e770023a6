unit_tests += {
  'jvm': files('test_jvm.c'),
}
