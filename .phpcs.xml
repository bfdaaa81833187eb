<?xml version="1.0"?>
<ruleset name="Slotgate">
    <rule ref="PSR12"/>
    <!-- Scripts declare what they use, and the stubs are one file. -->
    <rule ref="PSR1.Files.SideEffects">
        <include-pattern>client/php/middleware/</include-pattern>
    </rule>
    <rule ref="PSR1.Classes.ClassDeclaration">
        <include-pattern>client/php/middleware/</include-pattern>
    </rule>
</ruleset>
