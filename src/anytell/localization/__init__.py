"""Translation of files and directories into several languages, with incremental updates and a translation memory."""
