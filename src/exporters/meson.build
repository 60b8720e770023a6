sources += files(
  'folder/folder.c',
  'folder/name.c',
  'folder/store.c',
  'lane.c',
  'pyroscope/backoff.c',
  'pyroscope/endpoint.c',
  'pyroscope/pyroscope.c',
  'pyroscope/queue.c',
  'pyroscope/reply.c',
  'pyroscope/request.c',
  'pyroscope/transport.c',
  'repeats.c',
)
