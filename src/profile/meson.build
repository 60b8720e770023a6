sources += files(
  'collapsed_write.c',
  'labels.c',
  'profile.c',
  'snapshot.c',
)
