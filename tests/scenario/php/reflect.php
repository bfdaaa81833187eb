<?php

/** Prints Slotgate's classes and signatures: the extension's, or those of the stubs named. */

isset($argv[1]) && require $argv[1];

$lines = [];
foreach (preg_grep('/^Slotgate\\\\/', get_declared_classes()) as $name) {
    $class = new ReflectionClass($name);
    $lines[] = "$name extends " . get_parent_class($name);
    foreach (array_filter($class->getMethods(), fn ($method) => $method->class === $name) as $method) {
        $parameters = array_map(
            fn ($parameter) => str_replace('NULL', 'null', "$parameter") . count($parameter->getAttributes()),
            $method->getParameters(),
        );
        $lines[] = "$name::$method->name(" . implode(', ', $parameters) . "): {$method->getReturnType()}";
    }
}
sort($lines);
echo implode("\n", $lines), "\n";
