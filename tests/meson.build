cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

# tests/unit/LAYER/meson.build maps each program's name to its sources.
unit_tests = {}
foreach layer : ['base', 'profile', 'jfr', 'discovery', 'collectors', 'exporters', 'agent']
  subdir('unit' / layer)
endforeach

foreach name, test_sources : unit_tests
  program = executable('test_' + name, test_sources,
    include_directories: 'unit',
    c_args: '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
    dependencies: [internal, cmocka],
  )
  test(name, program, protocol: 'tap', env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'}, timeout: 300)
endforeach
