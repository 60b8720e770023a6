sources += files(
  'labels.c',
  'profile.c',
  'snapshot.c',
)
