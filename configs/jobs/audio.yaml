# Spoken digits, in files named DIGIT_SPEAKER_TAKE.wav. No speaker is in two splits.
sources: {format: audio, paths: data/recordings}
features:
  audio:   {type: audio, rate: 8000}
  stem:    {type: string, store: false}
  digit:   {type: int64, sql: "split_part(stem, '_', 1)::int"}
  speaker: {type: string, sql: "split_part(stem, '_', 2)"}
split_where: {test: speaker = 'theo'}
