BasedOnStyle: LLVM
IndentWidth: 4
ColumnLimit: 100
BreakBeforeBraces: Linux
AllowShortEnumsOnASingleLine: false
AllowShortFunctionsOnASingleLine: None
AlwaysBreakBeforeMultilineStrings: false
IncludeBlocks: Preserve
IndentGotoLabels: false
SpaceBeforeParens: ControlStatementsExceptControlMacros
ForEachMacros: [MS_EACH, MS_FOR, MS_FOR_TILES, MS_FOR_LANES]
