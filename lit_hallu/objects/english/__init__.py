"""The English of captions: words, parts of speech, denials and markup."""
