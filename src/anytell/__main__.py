from anytell.apps.cli import main

raise SystemExit(main())
