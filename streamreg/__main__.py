from streamreg.cli import main

raise SystemExit(main())
