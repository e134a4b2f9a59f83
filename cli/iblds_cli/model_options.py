"""What every command with a learner says of it."""

LEARNER_HELP = "NAME, NAME:setting=value,... or package.module:factory."
