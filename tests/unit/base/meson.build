unit_tests += {
  'clock': files('test_clock.c'),
  'containers': files('test_containers.c'),
  'io': files('test_io.c'),
  'text': files('test_text.c'),
  'work': files('test_work.c'),
}
