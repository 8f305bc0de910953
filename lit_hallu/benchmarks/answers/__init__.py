"""Reading other tools' files of answers."""
