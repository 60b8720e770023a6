unit_tests += {
}
foreach part : ['cases', 'corrupt', 'real', 'steps']
  unit_tests += {'unwind_' + part: files('test_unwind_' + part + '.c', 'tracee.c')}
endforeach
