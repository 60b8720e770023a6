bundle_dir = get_option('libdir') / 'stoker'

build_info = configuration_data()
build_info.set_quoted('STOKER_VERSION', meson.project_version())
build_info.set_quoted('STOKER_BUNDLE_DIR', get_option('prefix') / bundle_dir)
build_info.set_quoted('STOKER_BUNDLE_FROM_BIN', '..' / bundle_dir)
configure_file(output: 'build_info.h', configuration: build_info)

# Each folder adds to these. Data flows down the list; a folder includes only earlier ones.
sources = []
generated_headers = []
subdir('base')
subdir('profile')
subdir('jfr')
subdir('discovery')
subdir('symbols')
subdir('collectors')
subdir('exporters')
subdir('agent')
subdir('cli')

# The program and the tests link the same code.
includes = include_directories('.')
internal = declare_dependency(
  link_with: static_library('stoker', sources, generated_headers,
                            include_directories: includes, dependencies: libraries),
  sources: generated_headers,
  include_directories: includes,
  dependencies: libraries,
)
