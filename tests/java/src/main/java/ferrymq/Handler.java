package ferrymq;

/** Something that requests can be addressed to. */
interface Handler {
    /** Returns the reply's content, which may be null. Calls can overlap. */
    Object handle(Request request) throws Exception;
}
