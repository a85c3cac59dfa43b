"""What an archive keeps: write-once objects, which are the record, and a catalogue that follows them."""
