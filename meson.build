project('stoker', 'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>= 0.61',
  default_options: ['c_std=gnu17', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DHASH_NONFATAL_OOM=1',
  cc.get_supported_arguments(
    '-Wno-unused-parameter',
    '-Wno-missing-field-initializers',
    '-Wformat=2',
    '-Wmissing-prototypes',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wvla',
    '-fstack-protector-strong',
    '-fstack-clash-protection',
  ),
  language: 'c',
)

# Header-only libraries.
foreach header : ['uthash.h', 'xxhash.h']
  cc.has_header(header, required: true)
endforeach

libraries = [
  dependency('inih'),
  dependency('json-c'),
  dependency('libcurl'),
  dependency('libevent_core'),
  dependency('libprotobuf-c'),
  dependency('threads'),
  dependency('zlib'),
  cc.find_library('m'),
]

subdir('src')
executable('stoker', 'src/cli/main.c', dependencies: internal, install: true)
subdir('tests')
