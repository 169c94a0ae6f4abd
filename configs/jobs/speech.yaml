# Speech with its transcripts, at 16 kHz, without the clips that are very short or long.
sources: {format: csv, paths: data/recordings/metadata.csv}
features:
  audio:   {type: audio, column: file_name, rate: 16000}
  seconds: {type: float32, column: audio.seconds, store: false}
  text:    {type: tokens, tokenizer: data/tokenizer.json}
where: seconds between 0.05 and 20
