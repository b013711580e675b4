"""The command line. `app` declares it and imports little, so that --help is quick."""
